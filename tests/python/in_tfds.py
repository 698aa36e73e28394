"""What TensorFlow Datasets finds in a folder, as plain values. These run in a process of their own."""

import numpy as np


def library():
    import tensorflow_datasets as tfds

    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    return tfds


def plain(value):
    if isinstance(value, dict):
        return {name: plain(member) for name, member in value.items()}
    if hasattr(value, "to_list"):
        return value.to_list()
    if hasattr(value, "numpy"):
        return plain(value.numpy())
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if value is None or isinstance(value, bytes | str | int | float):
        return value
    return [plain(item) for item in value]


def loaded(folder, as_source=False):
    """The rows of each split, in order. Sequences of dictionaries are dictionaries of lists, as TFDS has them."""
    tfds = library()
    builder = tfds.builder_from_directory(str(folder))
    return {
        name: plain(rows) for name, rows in (builder.as_data_source() if as_source else builder.as_dataset()).items()
    }


def loaded_by_name(name, data_dir):
    return plain(library().data_source(name, data_dir=str(data_dir), split="train", download=False))


def describe(feature):
    features = library().features
    kind = type(feature).__name__
    if isinstance(feature, features.Sequence):
        return kind, describe(feature.feature)
    if isinstance(feature, features.FeaturesDict):
        members = {name: describe(member) for name, member in feature.items()}
        return members if kind == "FeaturesDict" else (kind, members)
    if isinstance(feature, features.ClassLabel):
        return kind, feature.names
    rate = (feature.sample_rate,) if isinstance(feature, features.Audio) else ()
    return kind, np.dtype(feature.np_dtype).name, tuple(feature.shape), *rate


def described(folder):
    """The kind of each feature, with its type and shape, its class names or its members."""
    return describe(library().builder_from_directory(str(folder)).info.features)
