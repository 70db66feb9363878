"""The site: one self-contained page of every verdict, with asv's dashboard beside it."""
