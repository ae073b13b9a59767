# For a machine with no NVIDIA GPU: every lesson runs on the emulator. environment.yml has CUDA.
name: llmspeed-lab-cpu
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - pytorch>=2.10=cpu_generic* # with OpenBLAS, which is far smaller than MKL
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
