# PyTorch and the Hugging Face libraries, for models/pretrained and the slow tests of real models.
channels: [conda-forge]
dependencies:
  - python=3.12
  - numpy
  - onnx=1.21
  - onnxruntime=1.24=*cpu*
  - onnxscript
  - pytorch-cpu=2.10
  - torchvision=0.25
  - timm
  - transformers=5.17
  - scikit-image
