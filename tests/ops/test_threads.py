"""Worker threads, and the models that they share."""

import threading
import time

import pytest
import torch

from gazenet.ops.threads import cache_model, map_in_threads


def test_map_in_threads_keeps_the_order_and_restores_the_thread_count(device):
    thread_count = torch.get_num_threads()
    assert list(map_in_threads(lambda x: x * x, range(100), 3, device)) == [x * x for x in range(100)]
    assert torch.get_num_threads() == thread_count


def test_map_in_threads_leaves_no_task_running_after_an_error(device):
    started, finished = [], []

    def fail_first(task):
        if task == 0:
            raise ValueError("task 0")
        started.append(task)
        time.sleep(0.02)
        finished.append(task)

    with pytest.raises(ValueError, match="task 0"):
        list(map_in_threads(fail_first, range(1000), 2, device))
    assert sorted(finished) == sorted(started)
    assert len(started) < 20


@pytest.mark.cuda
def test_map_in_threads_reuses_its_cuda_threads_and_streams():
    def identify_worker(_task):
        time.sleep(0.005)
        return threading.get_ident(), torch.cuda.current_stream().cuda_stream

    device = torch.device("cuda", 0)
    workers = {worker for _ in range(5) for worker in map_in_threads(identify_worker, range(12), 3, device)}
    assert len(workers) == len({stream for _, stream in workers}) == 3


def test_cache_model_loads_once_for_concurrent_workers():
    loaded_names = []

    @cache_model
    def load_model(name):
        loaded_names.append(name)
        time.sleep(0.05)
        return object()

    assert len(set(map_in_threads(load_model, ["a"] * 4, 4, torch.device("cpu")))) == 1
    assert loaded_names == ["a"]
