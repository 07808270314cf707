"""`gazenet cache`: show or clear the feature cache."""

from collections import Counter

from gazenet.config.commands import CacheCommandConfig
from gazenet.runtime.cache import Cache


def manage_cache(config: CacheCommandConfig) -> None:
    """Print the cache's size by stage, after removing all entries if `config.clear` is set."""
    cache = Cache(config.cache)
    if config.clear:
        cache.evict_entries(0)
    bytes_by_stage: Counter[str] = Counter()
    for path, status in cache.list_entries():
        bytes_by_stage[path.parent.name] += status.st_size
    print(f"{cache.directory}: {bytes_by_stage.total() / 1e9:.2f} of {cache.capacity_bytes / 1e9:g} GB")
    for stage, size in bytes_by_stage.most_common():
        print(f"  {stage}: {size / 1e9:.2f} GB")
