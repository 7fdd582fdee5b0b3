"""Each layout of the same images must give the same stream."""

import io
import os
import pickle
import re
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from etils import epath
from PIL import Image, ImageOps

from cpl_jax.config import load
from cpl_jax.data.decoding import decode_image
from cpl_jax.data.images.stream import ImageStream
from cpl_jax.errors import UserError
from image_support import COLOURS, config, opened, pictures, write
from support import get_names

IMAGES = pictures(train=5, test=2, side=32)
NAMES = list(COLOURS)


def read(path, cache, **overrides):
    """The stream as {(split, class): sorted pixels}, with every training image labelled."""
    settings = config(path, data__height=32, data__width=32, clts__labelled=99, **overrides)
    stream, found = opened(settings, cache), {}
    for task in range(len(stream.manifest.tasks)):
        for split, images in (("train", stream.train(task)), ("test", stream.scored(task))):
            for row, label in zip(images.labelled, images.labels, strict=True):
                found.setdefault((split, images.classes[label]), []).append(images.pixels[row])
    return {key: sorted(x.tobytes() for x in group) for key, group in found.items()}


EXPECTED = {
    group: sorted(x.tobytes() for key, x in IMAGES.items() if key[:2] == group)
    for group in {key[:2] for key in IMAGES}
}


def archive(root, kind):
    return shutil.make_archive(str(root), kind, root.parent, root.name)


@pytest.mark.parametrize("kind", [None, "zip", "tar", "gztar"])
def test_class_folders_as_people_save_them(tmp_path, kind):
    root = tmp_path / "my photos"
    write(root, {k: x for k, x in IMAGES.items() if k[0] == "train"}, "Train/{1}/é {2}/x.PNG")
    write(
        root,
        {(k[1].upper(), k[2]): x for k, x in IMAGES.items() if k[0] == "test"},
        "val/{0}/{1}.bmp",
    )
    for litter in (".DS_Store", "Train/red/._x.png", "__MACOSX/Train/red/y.png", "Train/red/a.txt"):
        (root / litter).parent.mkdir(parents=True, exist_ok=True)
        (root / litter).write_text("no image")
    Image.new("RGB", (9, 9)).save(root / "cover.jpg")
    assert read(archive(root, kind) if kind else root, tmp_path / "cache") == EXPECTED


@pytest.mark.parametrize(
    ("train", "test", "stray"),
    [
        ("training_set", "test_set", "single_prediction/cat.png"),
        ("seg_train/seg_train", "seg_test/seg_test", "seg_pred/seg_pred/1.png"),
        ("data/TrainImages", "data/TestImages", "figures/plot.png"),
        ("train", "val/images", "test/unknown/1.png"),
        ("train", "test", "train/red/picture"),
    ],
)
def test_splits_are_found_under_other_names_and_the_rest_is_reported(
    tmp_path, caplog, train, test, stray
):
    folders = {"train": train, "test": test}
    root = write(tmp_path / "data", {(folders[k[0]], *k[1:]): x for k, x in IMAGES.items()})
    (root / stray).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (9, 9)).save(root / stray, "PNG")
    assert read(root, tmp_path / "cache") == EXPECTED
    assert os.path.dirname(stray) in caplog.text


def test_a_class_may_be_called_train_and_folders_that_may_be_splits_are_refused(tmp_path):
    names = dict(zip(NAMES, ("bus", "train", "test_tube", "café"), strict=True))
    root = write(
        tmp_path / "flat",
        {(k[0], names[k[1]], k[2]): x for k, x in IMAGES.items()},
        "{1}/{0}{2}.png",
    )
    zipped = Path(archive(root, "zip"))
    # As Linux and macOS write it: in UTF-8, without the flag that says so.
    zipped.write_bytes(
        re.sub(rb"(?s)(PK\x01\x02.{5})\x08|(PK\x03\x04.{3})\x08", b"\\1\\2\0", zipped.read_bytes())
    )
    assert opened(config(zipped), tmp_path / "cache").manifest.tasks == [
        "bus+café",
        "test_tube+train",
    ]

    root = write(tmp_path / "two", {(len(k[0]), *k[1:]): x for k, x in IMAGES.items()})
    with pytest.raises(UserError, match="4, 5 all hold blue, green, red, yellow"):
        opened(config(root), tmp_path / "cache")


def test_tiny_imagenet_takes_labels_from_its_table_and_leaves_the_unlabelled(tmp_path):
    root, held = tmp_path / "tiny-imagenet-200", [k for k in IMAGES if k[0] == "test"]
    write(root, {k: x for k, x in IMAGES.items() if k not in held}, "train/{1}/images/{1}_{2}.png")
    for name in ("val/images/val_{0}.png", "test/images/test_{0}.png"):
        write(root, {(i,): IMAGES[key] for i, key in enumerate(held)}, name)
    rows = [f"val_{i}.png\t{key[1]}\t0\t0\t9\t9\r\n" for i, key in enumerate(held)]
    (root / "val/val_annotations.txt").write_text("\ufeff" + "".join(rows))
    assert read(archive(root, "zip"), tmp_path / "cache") == EXPECTED


def python2_pickle(fields):
    """As Python 2 wrote CIFAR: text and pixels alike are byte strings."""

    class Pickler(pickle._Pickler):
        def save(self, value, *rest):
            if not isinstance(value, bytes):
                return super().save(value, *rest)
            return self.write(pickle.BINSTRING + struct.pack("<i", len(value)) + value)

    Pickler(file := io.BytesIO(), protocol=2).dump(fields)
    return file.getvalue().replace(b"numpy._core", b"numpy.core")


@pytest.mark.parametrize("version", ["", ".bin", ".mat"])
@pytest.mark.parametrize("hundred", [False, True])
def test_cifar_archives(tmp_path, version, hundred):
    (root := tmp_path / "cifar").mkdir()

    def save(name, fields):
        if version == ".mat":
            cells = {k: np.array(v, object) for k, v in fields.items() if k.endswith("names")}
            scipy.io.savemat(root / f"{name}.mat", fields | cells)
        else:
            (root / name).write_bytes(python2_pickle(fields))

    train, test = ([key for key in IMAGES if key[0] == split] for split in ("train", "test"))
    ten = {f"data_batch_{i + 1}": train[i::5] for i in range(5)} | {"test_batch": test}
    for name, keys in ({"train": train, "test": test} if hundred else ten).items():
        data = np.stack([IMAGES[key].transpose(2, 0, 1).ravel() for key in keys])
        labels = [NAMES.index(key[1]) for key in keys]
        columns = {"coarse_labels": labels, "fine_labels": labels[::-1]}
        columns = columns if hundred else {"labels": labels}
        if version == ".bin":
            np.uint8(np.column_stack([*columns.values(), data])).tofile(root / f"{name}.bin")
        else:
            save(name, columns | {"data": data})
    names = {"fine_label_names": list("wxyz"), "coarse_label_names": NAMES}
    if version != ".bin":
        save(*(("meta", names) if hundred else ("batches.meta", {"label_names": NAMES})))
    else:
        for name, classes in (names if hundred else {"batches.meta": NAMES}).items():
            (root / f"{name}.txt").write_text("\n".join(classes) + "\n\n")
    label = "coarse_label" if hundred else ""
    assert read(archive(root, "gztar"), tmp_path / "cache", data__label=label) == EXPECTED


def test_a_pickle_is_never_run(tmp_path):
    (root := tmp_path / "cifar").mkdir()

    class Call:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    for name in ("meta", "train", "test"):
        (root / name).write_bytes(pickle.dumps(Call()))
    with pytest.raises(UserError, match=r"asks to run \w+\.mkdir"):
        read(root, tmp_path / "cache")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("file_format", ["array_record", "tfrecord"])
def test_a_data_set_that_tfds_prepared(tmp_path, file_format):
    import tensorflow_datasets as tfds
    from array_record.python.array_record_module import ArrayRecordReader
    from tensorboard.summary.writer.record_writer import RecordWriter

    def png(pixels):
        Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
        return file.getvalue()

    def examples(split, withheld=False):
        return [
            (str(key), {"image": png(x), "label": -1 if withheld else key[1]})
            for key, x in IMAGES.items()
            if key[0] == split
        ]

    class Colours(tfds.core.GeneratorBasedBuilder, skip_registration=True):
        name, VERSION = "colours", tfds.core.Version("1.0.0")

        def _info(self):
            label = tfds.features.ClassLabel(names=NAMES)
            features = {"image": tfds.features.Image(shape=(32, 32, 3)), "label": label}
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(features)
            )

        def _split_generators(self, _):
            held = {"test": examples("test", withheld=True), "validation": examples("test")}
            return {"train": examples("train")} | held

        def _generate_examples(self):  # TFDS requires it; the splits above bring their own.
            raise NotImplementedError

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
        builder = Colours(data_dir=tmp_path / "tfds", file_format="array_record")
        builder.download_and_prepare(
            download_config=tfds.download.DownloadConfig(try_download_gcs=False)
        )
    if file_format == "tfrecord":  # TFDS cannot write these without TensorFlow.
        for path in list((tmp_path / "tfds").rglob("*.array_record-*")):
            writer = RecordWriter(open(str(path).replace(".array_record-", ".tfrecord-"), "wb"))  # noqa: SIM115
            for record in ArrayRecordReader(str(path)).read_all():
                writer.write(record)
            writer.close()
            path.unlink()
        info = next((tmp_path / "tfds").rglob("dataset_info.json"))
        info.write_text(info.read_text().replace("array_record", "tfrecord"))
    assert read(tmp_path / "tfds", tmp_path / "cache") == EXPECTED


def test_images_are_read_as_a_viewer_shows_them():
    def shown(image, kind="PNG", **options):
        image.save(file := io.BytesIO(), kind, **options)
        return np.asarray(decode_image(file))

    pixels = IMAGES["train", "red", 0][:20]
    (exif := Image.Exif())[0x0112] = 6  # "Turn it clockwise."
    np.testing.assert_equal(shown(Image.fromarray(np.rot90(pixels)), exif=exif), pixels)
    for exif[0x0112] in range(1, 9):
        for kind in ("PNG", "TIFF", "WEBP"):
            Image.fromarray(pixels).save(file := io.BytesIO(), kind, exif=exif)
            np.testing.assert_equal(
                np.asarray(decode_image(file)),
                np.asarray(ImageOps.exif_transpose(Image.open(file))),
            )
    # The orientation, and then a resolution that is stored as text.
    tags = struct.pack("<HHHIIHHI4sI", 2, 0x0112, 3, 1, 6, 0x011A, 2, 3, b"72", 0)
    assert shown(Image.fromarray(pixels), "JPEG", exif=b"Exif\0\0II*\0\x08\0\0\0" + tags).shape[
        :2
    ] == (32, 20)
    assert shown(Image.new("RGBA", (1, 1), (9, 9, 9, 0))).tolist() == [[[255] * 3]]
    assert shown(Image.new("LA", (1, 1), (70, 255))).tolist() == [[[70] * 3]]
    assert shown(Image.new("I;16", (1, 1), 70 * 257)).tolist() == [[[70] * 3]]
    assert shown(Image.new("CMYK", (1, 1), (0, 255, 255, 0)), "TIFF").tolist() == [[[255, 0, 0]]]


def test_bad_files_are_named_together_or_left_out_on_request(tmp_path, caplog):
    root = write(tmp_path / "data", IMAGES)
    (root / "train/red/page.jpg").write_text("<html>")
    (root / "test/blue/cut.png").write_bytes((root / "test/blue/blue0.png").read_bytes()[:999])
    with pytest.raises(UserError, match=r"(?s)cut\.png.*truncated.*page\.jpg.*an HTML page"):
        read(root, tmp_path / "cache")
    assert read(root, tmp_path / "cache", data__skip_bad=True) == EXPECTED
    assert all(name in caplog.text for name in ("cut.png", "page.jpg"))


@pytest.mark.parametrize(("kind", "kept"), [("gztar", 0.5), ("tar", 0.5), ("zip", 0.5), ("tar", 0)])
def test_a_cut_off_archive_is_refused(tmp_path, kind, kept):
    path = archive(write(tmp_path / "data", IMAGES), kind)
    os.truncate(path, int(os.path.getsize(path) * kept) // 512 * 512)
    with pytest.raises(UserError, match=r"data\.(tar|zip).* cannot be read"):
        read(path, tmp_path / "cache")


def test_a_zip_with_a_password_is_refused(tmp_path):
    zipped = Path(archive(write(tmp_path / "data", IMAGES), "zip"))
    zipped.write_bytes(re.sub(rb"(?s)(PK\x01\x02.{4})\0", b"\\1\x01", zipped.read_bytes()))
    with pytest.raises(UserError, match=r"data\.zip.*password.*unpack it"):
        read(zipped, tmp_path / "cache")


def test_tasks_are_groups_of_classes(tmp_path):
    root = write(
        tmp_path / "data",
        {(f"c{n}", i): IMAGES["train", "red", i] + n for n in (10, 2, 1) for i in range(5)},
        "{0}/{1}.png",
    )

    def tasks(**overrides):
        return opened(config(root, **overrides), tmp_path / "cache").manifest.tasks

    assert tasks() == ["c1+c2", "c10"]
    assert tasks(data__classes_per_task=1, data__max_classes=2) == ["c1", "c2"]
    assert tasks(data__tasks="C10 + c1, c2") == ["c10+c1", "c2"]
    with pytest.raises(UserError, match="names c1 more than once"):
        tasks(data__tasks="c1+c2,c1")
    with pytest.raises(UserError, match="unknown class 'c3'"):
        tasks(data__tasks="c1+c3")


def test_held_out_images_are_disjoint_and_validation_never_sees_the_test_set(tmp_path):
    root = write(tmp_path / "data", IMAGES, "{1}/{0}{2}.png")

    def pixels(**overrides):
        found = read(root, tmp_path / "cache", **overrides)
        return [
            {x for key, xs in found.items() if key[0] == s for x in xs} for s in ("train", "test")
        ]

    train, test = pixels()
    fewer, validation = pixels(eval__split="validation")
    assert (len(train), len(test), len(train | test)) == (22, 6, 28)
    assert (len(validation), fewer | validation, fewer & validation) == (2, train, set())
    assert read(root, tmp_path / "cache", data__test_pattern="/test") == EXPECTED


def test_a_changed_image_is_decoded_anew_and_refused_by_a_run_that_has_begun(tmp_path):
    root = write(tmp_path / "data", IMAGES)
    known = opened(config(root), tmp_path / "run").manifest
    assert read(root, tmp_path / "cache") == EXPECTED
    write(root, {("train", "red", 0): np.zeros((32, 32, 3), np.uint8)})
    assert bytes(32 * 32 * 3) in read(root, tmp_path / "cache")["train", "red"]
    with pytest.raises(UserError, match=r"did not start with: train/red/red0\.png"):
        opened(config(root), tmp_path / "run", known)


def test_the_real_tiny_imagenet(tmp_path, shared):
    settings = load("tiny_imagenet", {"data.path": shared / "data/tiny-imagenet-10.tar.gz"})
    stream = opened(settings, tmp_path)
    assert stream.manifest.tasks[0] == "n01443537+n02002724"
    for task in range(5):
        assert (len(stream.train(task).pixels), len(stream.train(task).labels)) == (1000, 64)
        assert np.bincount(stream.scored(task).labels).tolist() == [50, 50]


def test_copies_of_an_image_count_once_and_the_test_set_keeps_its_own(tmp_path, caplog):
    root = write(tmp_path / "data", IMAGES)
    shutil.copy(root / "test/red/red0.png", root / "train/red/copy.png")
    (root / "train/red/link.png").symlink_to(root / "train/red/red1.png")
    Image.open(root / "test/blue/blue1.png").save(root / "train/green/other format.bmp")
    shutil.copy(root / "train/blue/blue0.png", root / "test/yellow/earlier task.png")
    assert read(root, tmp_path / "cache") == EXPECTED
    assert caplog.text.count("a duplicate of") == 4


def test_a_class_named_valid_is_no_split_when_classes_are_added(tmp_path):
    names = dict(zip(NAMES, ("valid", "invalid", "cracked", "dented"), strict=True))
    images = {(names[name], split, n): pixels for (split, name, n), pixels in IMAGES.items()}
    root = write(
        tmp_path / "data", {k: x for k, x in images.items() if "valid" in k[0]}, "{}/{}{}.png"
    )
    known = opened(config(root), tmp_path / "first").manifest
    write(root, images, "{}/{}{}.png")
    stream = ImageStream(config(root), epath.Path(tmp_path / "second"), known)
    stream.add_tasks(trained_count=1, is_finished=True)
    stream.prepare(trained_count=1)
    assert stream.manifest.tasks == ["invalid+valid", "cracked+dented"]
    assert len(stream.scored(0).pixels) == 3


def test_held_out_images_are_found_in_a_renamed_class_without_the_training_images(tmp_path):
    root = write(tmp_path / "data", IMAGES, "{1}/{0}{2}.png")
    first = opened(config(root), tmp_path / "first")
    for name in get_names(first, "train"):
        (root / name).unlink()
    (root / "green").rename(root / "emerald")
    stream = ImageStream(config(root), epath.Path(tmp_path / "second"), first.manifest)
    assert stream.add_tasks(trained_count=2, is_finished=True) == 0
    stream.prepare(trained_count=2)
    np.testing.assert_array_equal(stream.scored(0).pixels.read(), first.scored(0).pixels.read())
    np.testing.assert_array_equal(stream.scored(0).labels, first.scored(0).labels)


def test_an_html_page_in_place_of_an_archive_is_named(tmp_path):
    (path := tmp_path / "cifar-10-python.tar.gz").write_text("<!DOCTYPE html><p>Moved</p>")
    with pytest.raises(UserError, match=r"tar\.gz: .* an HTML page"):
        read(path, tmp_path / "cache")
