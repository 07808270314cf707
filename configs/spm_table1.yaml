# Spatial Pyramid Matching, Table 1: 15 Scenes. For the 13 classes, add --protocol.without "[industrial, store]".
task: scenes
features: [sift]
encoding: {words: 200, levels: 2, sample: 50000, iterations: 15}
classifier: {kernel: intersection}
protocol: {splits: 10, train_per_class: 100}
rows:
  weak, L=0: {features: [edges], encoding.levels: 0}
  weak, L=1 single: {features: [edges], encoding.levels: 1, encoding.single_level: true}
  weak, L=1 pyramid: {features: [edges], encoding.levels: 1}
  weak, L=2 single: {features: [edges], encoding.levels: 2, encoding.single_level: true}
  weak, L=2 pyramid: {features: [edges], encoding.levels: 2}
  weak, L=3 single: {features: [edges], encoding.levels: 3, encoding.single_level: true}
  weak, L=3 pyramid: {features: [edges], encoding.levels: 3}
  200 words, L=0: {encoding.words: 200, encoding.levels: 0}
  200 words, L=1 single: {encoding.words: 200, encoding.levels: 1, encoding.single_level: true}
  200 words, L=1 pyramid: {encoding.words: 200, encoding.levels: 1}
  200 words, L=2 single: {encoding.words: 200, encoding.levels: 2, encoding.single_level: true}
  200 words, L=2 pyramid: {encoding.words: 200, encoding.levels: 2}
  200 words, L=3 single: {encoding.words: 200, encoding.levels: 3, encoding.single_level: true}
  200 words, L=3 pyramid: {encoding.words: 200, encoding.levels: 3}
  400 words, L=0: {encoding.words: 400, encoding.levels: 0}
  400 words, L=1 single: {encoding.words: 400, encoding.levels: 1, encoding.single_level: true}
  400 words, L=1 pyramid: {encoding.words: 400, encoding.levels: 1}
  400 words, L=2 single: {encoding.words: 400, encoding.levels: 2, encoding.single_level: true}
  400 words, L=2 pyramid: {encoding.words: 400, encoding.levels: 2}
  400 words, L=3 single: {encoding.words: 400, encoding.levels: 3, encoding.single_level: true}
  400 words, L=3 pyramid: {encoding.words: 400, encoding.levels: 3}
  pLSA, L=0: {encoding.kind: plsa, encoding.levels: 0}
published:
  weak, L=0: {mean: 45.3}
  weak, L=1 single: {mean: 53.6}
  weak, L=1 pyramid: {mean: 56.2}
  weak, L=2 single: {mean: 61.7}
  weak, L=2 pyramid: {mean: 64.7}
  weak, L=3 single: {mean: 63.3}
  weak, L=3 pyramid: {mean: 66.8}
  200 words, L=0: {mean: 72.2}
  200 words, L=1 single: {mean: 77.9}
  200 words, L=1 pyramid: {mean: 79.0}
  200 words, L=2 single: {mean: 79.4}
  200 words, L=2 pyramid: {mean: 81.1}
  200 words, L=3 single: {mean: 77.2}
  200 words, L=3 pyramid: {mean: 80.7}
  400 words, L=0: {mean: 74.8}
  400 words, L=1 single: {mean: 78.8}
  400 words, L=1 pyramid: {mean: 80.1}
  400 words, L=2 single: {mean: 79.7}
  400 words, L=2 pyramid: {mean: 81.4}
  400 words, L=3 single: {mean: 77.2}
  400 words, L=3 pyramid: {mean: 81.1}
  pLSA, L=0: {mean: 63.3}
