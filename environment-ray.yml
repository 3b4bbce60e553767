# Ray, for models/ray_batch_inference.py and its slow test.
channels: [conda-forge]
dependencies:
  - python=3.12
  - pip
  - pip:
      - ray[data]==2.60.*
      - numpy>=2.3
      - ml_dtypes>=0.5.4
