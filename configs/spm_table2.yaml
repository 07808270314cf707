# Spatial Pyramid Matching, Table 2: Caltech-101. For 15 training images, add --protocol.train_per_class 15,
# and to keep the background class, --protocol.without "[]".
task: scenes
features: [sift]
encoding: {words: 200, levels: 2, sample: 50000, iterations: 15}
classifier: {kernel: intersection}
protocol: {splits: 10, train_per_class: 30, test_per_class: 50, without: [BACKGROUND_Google]}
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
published:
  weak, L=0: {mean: 15.5}
  weak, L=1 single: {mean: 31.4}
  weak, L=1 pyramid: {mean: 32.8}
  weak, L=2 single: {mean: 47.2}
  weak, L=2 pyramid: {mean: 49.3}
  weak, L=3 single: {mean: 52.2}
  weak, L=3 pyramid: {mean: 54.0}
  200 words, L=0: {mean: 41.2}
  200 words, L=1 single: {mean: 55.9}
  200 words, L=1 pyramid: {mean: 57.0}
  200 words, L=2 single: {mean: 63.6}
  200 words, L=2 pyramid: {mean: 64.6}
  200 words, L=3 single: {mean: 60.3}
  200 words, L=3 pyramid: {mean: 64.6}
