#!/usr/bin/env bash
# What tpu.sh runs on each worker of a pod.
#
#   tpu_worker.sh install EXTRAS        installs the checkout with these comma-separated pip extras
#   tpu_worker.sh start ATTEMPT COMPILATION_CACHE ARGUMENT...
#   tpu_worker.sh report ATTEMPT        prints new lines of the log, and the exit status
#   tpu_worker.sh stop ATTEMPT SECONDS  sends SIGTERM, then SIGKILL, and reports
#
# Training is detached from ssh, so a dropped connection does not end it. gcloud repeats a command
# whose connection dropped, so each of these is safe to repeat.
set -u
cd "$(dirname "$0")/.." || exit

action=$1
files=attempts/${2:-}

alive() { [[ ! -e $files/status ]] && kill -0 "$(cat "$files/watcher")" 2>/dev/null; }

report() {
  local status=running seen lines
  # With no status and no watcher, the machine has restarted.
  alive || status=$(cat "$files/status" 2>/dev/null || echo 137)
  seen=$(cat "$files/seen")
  lines=$(($(wc -l <"$files/log")))
  ((lines == seen)) || sed -n "$((seen + 1)),${lines}s/^/cpl-jax-log=/p" "$files/log"
  echo "$lines" >"$files/seen"
  echo "cpl-jax-status=$status"
}

case $action in
  install)
    # The image's own Python may be too old, and uv brings another.
    python3 -m pip install --quiet --upgrade --target=tools uv &&
      tools/bin/uv venv --quiet --clear --python=3.14 venv &&
      tools/bin/uv pip install --quiet --python=venv/bin/python ".[$2]"
    ;;
  start)
    [[ ! -e $files/watcher ]] || exit 0
    mkdir -p "$files" && echo 0 >"$files/seen" && : >"$files/log" || exit
    export JAX_COMPILATION_CACHE_DIR=$3 PYTHONUNBUFFERED=1
    shift 3
    (
      trap '' HUP
      venv/bin/python -m cpl_jax.main "$@" &
      echo $! >"$files/pid"
      wait $!
      echo $? >"$files/status.new"
      mv "$files/status.new" "$files/status"
    ) </dev/null >>"$files/log" 2>&1 &
    echo $! >"$files/watcher"
    ;;
  report) report ;;
  stop)
    [[ -e $files/watcher ]] || exit 0
    deadline=$((SECONDS + $3))
    while alive && [[ ! -s $files/pid ]]; do sleep 0.1; done
    if alive; then kill -TERM "$(cat "$files/pid")"; fi
    while alive; do
      ((SECONDS <= deadline)) || kill -KILL "$(cat "$files/pid")"
      sleep 0.1
    done
    report
    ;;
esac
