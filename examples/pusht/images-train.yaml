$ref: keypoints-train.yaml
steps: 3000
batch_size: 64
cache: exact
