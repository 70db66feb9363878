# Written by leakbench report.
# micromamba create -y -f environment.yml
name: leak-repro
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.11
  - pytorch-cpu=2.13.0
  - numpy=2.4.6
  - pip
  - pip:
      - lmdb==3.0.0
