# Actions in the Eye, Tables 2 and 3, for `gazenet analyze`: the defaults, with ten random scanpaths per clip.
# Pass the paper's gaze data as --gaze, and the viewers' tasks as --tasks.
areas:
  random_scanpaths: 10
