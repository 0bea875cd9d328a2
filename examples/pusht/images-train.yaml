$ref: keypoints-train.yaml
steps: 8000
batch_size: 64
cache: exact
