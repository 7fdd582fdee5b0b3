import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from cpl_jax.config import Config
from cpl_jax.data.images.stream import Images
from cpl_jax.methods.clts import clusters
from cpl_jax.methods.clts.caption_replay import CaptionBuffer


@given(st.integers(2, 200), st.integers(2, 20), st.integers(0, 99), st.sampled_from([1, 3, 999]))
def test_every_centroid_is_the_mean_of_two_points_or_more(count, most, seed, distinct):
    rng = np.random.default_rng(seed)
    points = rng.standard_cauchy((distinct, 3))[rng.integers(distinct, size=count)]
    centroids, members = clusters.k_means(points, 2, most, [seed])
    assert 1 <= len(centroids) <= most
    for index, centroid in enumerate(centroids):
        assert len(np.unique(points[members == index], axis=0)) >= min(
            2, len(np.unique(points, axis=0))
        )
        np.testing.assert_allclose(centroid, points[members == index].mean(axis=0))


def test_separate_blobs_are_found():
    centres = np.array([[0, 0], [50, 0], [0, 50]])
    points = np.repeat(centres, 30, axis=0) + np.random.default_rng(0).normal(size=(90, 2))
    found = clusters.k_means(points, 2, 3, [0]).centroids
    assert sorted((found / 50).round().tolist()) == sorted((centres / 50).tolist())


def test_few_images_still_give_each_class_a_cluster_or_a_warning(caplog):
    labels = np.repeat(np.arange(5), 6)
    points = 50 * np.eye(5)[labels] + np.random.default_rng(0).normal(size=(30, 5))
    images = Images(0, "abcde", None, np.arange(30), labels)
    assert set(clusters.find(points, images, Config())[1]) == set(range(5))
    clusters.find(points, images._replace(labelled=np.arange(24), labels=labels[:24]), Config())
    assert ["named e," in message for message in caplog.messages] == [True]


def test_a_cluster_is_named_by_its_labelled_members_and_else_by_the_nearest():
    points = np.array([[0.0], [1], [-1], [10.1], [9], [20], [21]])
    partition = clusters.Partition(np.array([[0.0], [10], [20]]), np.array([0, 0, 0, 1, 1, 2, 2]))
    images = Images(0, "abc", None, np.arange(5), np.array([0, 1, 1, 2, 0]))
    assert clusters.name(partition, points, images).tolist() == [1, 2, 2]


@given(
    st.lists(
        st.text(st.characters(codec="utf-8", min_codepoint=1), max_size=90), min_size=1, max_size=4
    )
)
def test_captions_come_back_whole_or_cut_between_characters(captions):
    empty = CaptionBuffer(np.zeros((2, 4, 128), np.uint8), np.zeros(2, np.int32), None)
    buffer = empty.with_task(1, [*captions[:3], "a" + "é" * 70])
    assert buffer.captions(0) == []
    assert buffer.captions(1)[-1] == "a" + "é" * 63
    for kept, caption in zip(buffer.captions(1), captions[:3], strict=False):
        assert caption.startswith(kept)
        assert kept == caption or len(kept.encode()) > 124
