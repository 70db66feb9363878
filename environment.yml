# One environment for working on the first cases by hand. Measurements do not need it: leakbench builds its own.
#   micromamba create --yes --file environment.yml && micromamba activate leakbench
# NVIDIA's apex needs CUDA, so it is not here. The stack of cases/amp_o1_cpu_copy takes it from
# NVIDIA's repository. The package called apex on PyPI is unrelated.
name: leakbench
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.10  # the last with jpegio's wheels
  - numpy=1.26
  - pytorch-cpu=2.4.1
  - torchvision=0.19.1=cpu*
  - python-lmdb
  # Petastorm
  - pyarrow=14.0.2
  - pandas=2.3
  - setuptools<70
  # FFCV, which is built from source
  - cxx-compiler
  - pkg-config
  - libjpeg-turbo
  - libopencv=4.10.0=headless*
  - py-opencv=4.10.0=headless*
  - numba=0.65.1
  - psutil
  - tqdm
  - pip
  - pip:
      - --editable .  # leakbench, and the asv that it pins
      - numpy<2
      - ffcv==1.0.2
      - jpegio==0.2.8
      - jpeglib
      - petastorm==0.13.1
variables:
  # A cached FFCV wheel points at the libraries of the environment that built it, and crashes in another.
  PIP_NO_CACHE_DIR: "1"
