"""The one step that takes secrets out of text, stored data and source code.

It is applied where text leaves leakbench, and before anything that cuts, wraps or escapes text.
"""

from leakbench.masking.text import MASK, learn, learn_environment, learn_value, mask, mask_words, masker
