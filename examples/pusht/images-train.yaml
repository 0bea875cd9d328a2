$ref: keypoints-train.yaml
batch_size: 64
cache: exact
optimizer: {weight_decay: 0.15}
