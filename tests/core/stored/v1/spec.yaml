version: 1
name: stored
dims: {joints: 3}
device: any
extra: forbid
fields:
  obs: {dtype: float32, shape: [joints], min: [-1, -2, -3], max: 9}
  action: {dtype: [int32, int64], values: [0, 1]}
  reward: {dtype: float, finite: false}
  done: {dtype: bool, optional: true}
  more:
    optional: true
    extra: allow
    fields:
      pair: {items: ["uint8[n, null]", string]}
      command: {one_of: {move: "float32[2]", wait: {fields: {}}}}
roles: {observation: obs, done: [done]}
rules: {continuity: false}
sources: [record.npz]
