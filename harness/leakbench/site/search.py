"""The words by which the page finds a library, a case or a sweep's find."""

from collections.abc import Iterable

from packaging.utils import canonicalize_name

from leakbench.catalog.aliases import other_names
from leakbench.history.sweeps import SweptLeak
from leakbench.site.grid import Section, all_clues

# Names that people know a library by, beyond those under which it is published.
_OTHER_NAMES = {
    "av": ("pyav",),
    "lmdb": ("py-lmdb",),
    "opencv-python": ("cv2", "opencv"),
    "opencv-python-headless": ("cv2", "opencv"),
    "pillow": ("pil",),
    "pyyaml": ("yaml",),
    "pyzmq": ("zmq",),
    "scikit-image": ("skimage",),
    "scikit-learn": ("sklearn",),
}


def names_of(library: str) -> list[str]:
    return [library, *other_names(library), *_OTHER_NAMES.get(canonicalize_name(library), ())]


def words_of(section: Section) -> str:
    spec = section.case.spec
    texts = [section.case.name, spec.title, spec.workaround, spec.swept, *spec.variants]
    texts += [variant.about for variant in spec.variants.values()]
    texts += [name for table in section.tables for name in names_of(table.library)]
    for cell in section.cells:
        if cell.result:
            texts += [row.text for row in all_clues(cell.result)]
    return _distinct_words(texts)


def words_of_find(library: str, leak: SweptLeak) -> str:
    return _distinct_words([*names_of(library), leak.title, leak.evidence, *leak.culprits, *leak.tests[:1]])


def _distinct_words(texts: Iterable[str]) -> str:
    return " ".join(dict.fromkeys(" ".join(texts).lower().split()))
