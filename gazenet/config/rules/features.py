"""Rules of the feature extractors."""

from gazenet.config.rules.rule import Rule

FEATURE_RULES = [
    Rule("video.* stills.frames_apart", lambda usage: usage.config.media == "video", "images have no frames"),
    Rule("encoding.time_levels", lambda usage: usage.config.media == "video", "images have no time axis"),
    Rule("stills.max_side", lambda usage: usage.config.media == "image", "clips are scaled by video.size"),
    Rule("cuboids.*", lambda usage: "cuboids" in usage.features, "features does not include cuboids"),
    Rule(
        "cuboids.per_frame cuboids.scales cuboids.sharpness",
        lambda usage: usage.config.cuboids.operator == "sampled",
        "cuboids.operator is not sampled",
    ),
    Rule(
        "cuboids.pixels_per_sigma",
        lambda usage: not usage.config.cuboids.uses_fixations,
        "a cuboid at a fixation is as wide as the fovea",
    ),
    Rule(
        "cuboids.harris_threshold cuboids.harris_min_rate",
        lambda usage: (
            usage.config.cuboids.operator == "harris"
            or (usage.config.cuboids.operator == "sampled" and usage.config.cuboids.per_frame == "harris")
        ),
        "neither cuboids.operator nor cuboids.per_frame is harris",
    ),
    Rule(
        "trajectories.*",
        lambda usage: "trajectories" in usage.features,
        "features does not include trajectories",
    ),
    Rule(
        "stills.frames_apart",
        lambda usage: usage.features & {"sift", "edges", "backbone"},
        "features includes none of sift, edges and backbone",
    ),
    Rule(
        "stills.step stills.sigma stills.contrast stills.root",
        lambda usage: "sift" in usage.features,
        "features does not include sift",
    ),
    Rule("stills.backbone", lambda usage: "backbone" in usage.features, "features does not include backbone"),
    Rule("xclip.*", lambda usage: "xclip" in usage.features, "features does not include xclip"),
    Rule("xclip.tubes", lambda usage: usage.config.xclip.drops_tokens, "xclip.token_fraction is 1"),
    Rule("vjepa.*", lambda usage: "vjepa" in usage.features, "features does not include vjepa"),
    Rule("vjepa.tubes", lambda usage: usage.config.vjepa.drops_tokens, "vjepa.token_fraction is 1"),
]
