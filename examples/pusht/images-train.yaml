$ref: keypoints-train.yaml
cache: exact
