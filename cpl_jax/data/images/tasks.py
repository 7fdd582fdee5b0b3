"""Making the manifest entries of a task of images: duplicates and the split."""

from collections.abc import Sequence

from cpl_jax.config import Config
from cpl_jax.data.images.item import ImageItem
from cpl_jax.data.images.spool import DecodedImage
from cpl_jax.data.jobs import Job
from cpl_jax.data.known_content import KnownContent
from cpl_jax.data.manifest import EpisodeEntry, Split
from cpl_jax.data.splits import VALIDATION_FRACTION


def split_images(
    job: Job[ImageItem], results: Sequence[DecodedImage], earlier: KnownContent, config: Config
) -> list[EpisodeEntry]:
    """Returns an entry for each image. Held-out images are the first by the hash of their pixels.

    Of several images with the same pixels, one is used: a test image if there is one.
    """
    items, is_test = job.episodes, job.is_test or [False] * len(job.episodes)
    splits: list[Split] = ["test" if flag else "train" for flag in is_test]
    reasons, originals = [result.error for result in results], dict[str, str]()
    order = sorted(
        range(len(items)),
        key=lambda i: (results[i].pixel_hash, not is_test[i], len(items[i].name), items[i].name),
    )
    for index in order:
        name, result = items[index].name, results[index]
        if result.error:
            splits[index] = "skipped"
        elif job.task.reader_version > 1:
            known = earlier.find_original(result.content_id, ignore_annotation=True)
            known = known or earlier.find_original(result.pixel_hash)
            original = originals.setdefault(result.pixel_hash, known.name if known else name)
            if known or original != name:
                splits[index], reasons[index] = "duplicate", f"a duplicate of {original}"
    fractions: dict[Split, float | None] = {
        "test": config.data.test_fraction if job.is_test is None else None,
        "validation": VALIDATION_FRACTION if config.eval.split == "validation" else None,
    }
    for split, fraction in fractions.items():
        if fraction is not None:
            training = [index for index in order if splits[index] == "train"]
            count = _count_held_out([results[index].pixel_hash for index in training], fraction)
            for index in training[:count]:
                splits[index] = split
    return [
        EpisodeEntry(item.name, split, result.content_id, reason, result.pixel_hash)
        for item, split, result, reason in zip(items, splits, results, reasons, strict=True)
    ]


def _count_held_out(hashes: Sequence[str], fraction: float) -> int:
    """At least one image, if that leaves two. Equal images stay together."""
    count = max(0, min(max(1, round(fraction * len(hashes))), len(hashes) - 2))
    while 0 < count < len(hashes) and hashes[count] == hashes[count - 1]:
        count += 1
    return count
