# Spatial Pyramid Matching, Table 4: two-class detection on Graz, at the equal-error point.
# The directory bikes_and_persons belongs to neither class and is excluded.
task: scenes
features: [sift]
encoding: {words: 200, levels: 2, sample: 50000, iterations: 15}
classifier: {kernel: intersection}
protocol:
  splits: 10
  train_per_class: 100
  test_per_class: 100
  merge: {persons: people, no_bike_no_person: background}
rows:
  bikes, L=0: {protocol.detect: bikes, protocol.against: [people, background], encoding.levels: 0}
  bikes, L=2: {protocol.detect: bikes, protocol.against: [people, background], encoding.levels: 2}
  people, L=0: {protocol.detect: people, protocol.against: [bikes, background], encoding.levels: 0}
  people, L=2: {protocol.detect: people, protocol.against: [bikes, background], encoding.levels: 2}
published:
  bikes, L=0: {mean: 82.4}
  bikes, L=2: {mean: 86.3}
  people, L=0: {mean: 79.5}
  people, L=2: {mean: 82.3}
