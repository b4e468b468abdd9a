"""DistributedDataParallel, in two real processes that talk over loopback."""

import os
import subprocess
import sys

RANK = """
import copy, sys
import torch, torch.distributed as dist
from torch import nn
import cdynamo

rank, store = int(sys.argv[1]), sys.argv[2]
dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
torch.manual_seed(0)
model = nn.Sequential(*(nn.Sequential(nn.Linear(300, 300), nn.Tanh()) for _ in range(4)))
batches = torch.randn(3, 2, 5, 300)[:, rank]


def nodes(output):
    count, node = 0, output.grad_fn
    while node is not None:
        count += node.name() == "CompiledFunctionBackward"
        node = next((n for n, _ in node.next_functions if n is not None and "Accumulate" not in n.name()), None)
    return count


def train(compile):
    cdynamo.reset()
    ddp = nn.parallel.DistributedDataParallel(copy.deepcopy(model), bucket_cap_mb=0.25)
    forward, optimizer = compile(ddp), torch.optim.SGD(ddp.parameters(), lr=0.5)
    for batch in batches:
        optimizer.zero_grad()
        output = forward(batch)
        output.square().mean().backward()
        optimizer.step()
    return list(ddp.parameters()), nodes(output)


graphs = []
want, _ = train(lambda ddp: ddp)
for split in (True, False):
    with cdynamo.config.patch(optimize_ddp=split):
        got, count = train(cdynamo.compile)
        torch.testing.assert_close(got, want)
        graphs.clear()
        got, _ = train(lambda ddp: cdynamo.compile(ddp, backend=lambda gm, _: graphs.append(gm) or gm.forward))
        torch.testing.assert_close(got, want)
    print(split, count, len(graphs))
dist.destroy_process_group()
"""


def test_two_ranks_train_as_in_eager_with_one_part_for_each_bucket(tmp_path):
    environment = os.environ | {
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
        "PYTHONPATH": os.pathsep.join(sys.path),
        "TORCH_LOGS": "ddp_graphs",
    }
    command = [sys.executable, "-c", RANK]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "env": environment}
    ranks = [subprocess.Popen([*command, str(rank), tmp_path / "store"], **pipes) for rank in range(2)]
    try:
        for process in ranks:
            printed, logged = process.communicate(timeout=200)
            assert printed.splitlines()[-2:] == ["True 4 4", "False 1 1"], logged
            assert "4 parts for buckets of 262144 bytes" in logged
    finally:
        for process in ranks:
            process.kill()
