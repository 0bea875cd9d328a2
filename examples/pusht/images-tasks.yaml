tasks:
  - name: pusht
    env: gym_pusht:gym_pusht/PushT-v0
    options: {obs_type: pixels_agent_pos}
    prompt: push
    keys: {state: agent_pos, camera0: pixels}
