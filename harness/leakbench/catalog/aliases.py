"""The other names under which a library's releases are published."""

from packaging.utils import canonicalize_name

# Each is another build of the same source, with the same version numbers.
_BUILDS = {
    "faiss-cpu": ("faiss-gpu", "faiss-gpu-cu11", "faiss-gpu-cu12"),
    "onnxruntime": ("onnxruntime-gpu",),
    "opencv-python": ("opencv-python-headless", "opencv-contrib-python", "opencv-contrib-python-headless"),
    "polars": ("polars-lts-cpu", "polars-u64-idx"),
    "psycopg2": ("psycopg2-binary",),
    "pytorch-lightning": ("lightning",),
    "tensorflow": ("tensorflow-cpu", "tensorflow-gpu"),
    "xgboost": ("xgboost-cpu",),
}
_BUILD_OF = {build: library for library, builds in _BUILDS.items() for build in builds}

_PYPI_NAMES_OF_CONDA_PACKAGES = {
    "faiss": "faiss-cpu",
    "matplotlib-base": "matplotlib",
    "msgpack-python": "msgpack",
    "py-xgboost": "xgboost",
    "pyarrow-core": "pyarrow",
    "pytables": "tables",
    "python-duckdb": "duckdb",
    "python-lmdb": "lmdb",
    "python-xxhash": "xxhash",
    "pytorch": "torch",
    "pytorch-cpu": "torch",
    "pytorch-gpu": "torch",
}
# On conda these are C libraries, whose versions are not those of the Python packages with the same names.
_NOT_PYTHON_ON_CONDA = ("blosc", "lmdb", "xxhash", "zstd")


def library_key(package: str) -> str:
    """The same for every spelling and every build of a library on PyPI."""
    name = canonicalize_name(package)
    return _BUILD_OF.get(name, name)


def library_key_of_conda(package: str) -> str | None:
    name = canonicalize_name(package)
    if name in _NOT_PYTHON_ON_CONDA:
        return None
    return library_key(_PYPI_NAMES_OF_CONDA_PACKAGES.get(name, name))


def other_names(library: str) -> list[str]:
    names = [*_BUILDS, *_BUILD_OF, *_PYPI_NAMES_OF_CONDA_PACKAGES]
    key = library_key(library)
    return [name for name in names if library_key_of_conda(name) == key and name != library]
