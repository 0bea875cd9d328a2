$ref: keypoints-train.yaml
batch_size: 64
cache: exact
optimizer: {learning_rate: 0.004, warmup_steps: 100, weight_decay: 0.15, average: 0.15}
