"""Read many images on a Ray cluster: python examples/ray_read_text.py OUT_FOLDER IMAGE...

Each worker loads the model once. The paths must be readable on every node.
"""

import sys

import ray

import tfkit


class ReadText:
    def __init__(self):
        self.reader = tfkit.TextReader(threads=1)

    def __call__(self, batch):
        results = list(self.reader.map(map(str, batch["path"]), return_errors=True))
        return {
            "path": batch["path"],
            "text": ["" if isinstance(result, tfkit.InputError) else result.text for result in results],
            "error": [str(result) if isinstance(result, tfkit.InputError) else "" for result in results],
        }


def read_all(paths, workers):
    files = ray.data.from_items([{"path": path} for path in paths])
    return files.map_batches(ReadText, batch_size=64, compute=ray.data.ActorPoolStrategy(size=workers), num_cpus=1)


if __name__ == "__main__":
    ray.init()
    read_all(sys.argv[2:], max(1, int(ray.cluster_resources()["CPU"]) - 1)).write_json(sys.argv[1])
