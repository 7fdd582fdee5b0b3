# The image for gke.sh. Build it from the checkout's root:
#
#   docker build --platform=linux/amd64 --file=launch/Dockerfile --tag=IMAGE .
#
# EXTRAS lists all pip extras: --build-arg=EXTRAS=tpu,captions adds CLTS's captioner and image
# generator, and --build-arg=EXTRAS=cuda,gcs is for NVIDIA GPUs.
FROM python:3.14-slim

ARG EXTRAS=tpu
ENV PYTHONUNBUFFERED=1
WORKDIR /app
COPY pyproject.toml README.md LICENSE ./
COPY configs configs
COPY cpl_jax cpl_jax
RUN pip install --no-cache-dir ".[${EXTRAS}]"

# In this form Python is process 1, and gets SIGTERM itself.
ENTRYPOINT ["python", "-m", "cpl_jax.main"]
