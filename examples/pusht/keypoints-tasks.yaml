tasks:
  - name: pusht
    env: examples.pusht.keypoints:PushTKeypoints-v0
    prompt: push
    keys: {state: [agent_pos, keypoints]}
