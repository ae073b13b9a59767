# For a machine with an NVIDIA GPU: torch, nvcc and the host compiler all come from conda-forge.
# Where there is no driver, as in a container build, set CONDA_OVERRIDE_CUDA=12.9 first.
name: llmspeed-lab
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - pytorch>=2.10=cuda* # without the build string, the solver may take the CPU build
  - cuda-version=12.9
  - cuda-nvcc
  - cuda-cudart-dev
  - cxx-compiler
  - ninja
  - filelock
  - gguf>=0.17
  - huggingface_hub>=1.0
  - ipywidgets>=7.7
  - jupyterlab>=4
  - matplotlib-base>=3.8
  - msgspec>=0.19
  - numpy>=1.26
  - pygments
  - rich
  - setuptools
  - transformers>=5.15 # for lesson 60
  - typer>=0.27
  - pip
  - pip:
      - --editable .
