$ref: keypoints-train.yaml
batch_size: 64
cache: exact
