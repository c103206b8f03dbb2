"""Exact k-means in one dimension."""

import torch
from torch import Tensor
from torch.nn import functional as F


def find_lowest_cluster_boundary(values: Tensor, cluster_count: int) -> float:
    """Return the midpoint of the two lowest centroids in the optimal k-means clustering.

    Clusters in one dimension are runs of the sorted values, so dynamic programming finds the optimum without a random
    initialisation.

    Args:
        values: The values to cluster.
        cluster_count: The number of clusters. With fewer distinct values, each is one cluster.
    """
    points, counts = values.unique(return_counts=True)
    point_count = len(points)
    if point_count == 1:
        return float(points)
    cumulative_count = F.pad(counts.cumsum(0), (1, 0))
    cumulative_sum = F.pad((counts * points).cumsum(0), (1, 0))

    def compute_centroid(start: int, end: int) -> Tensor:
        return (cumulative_sum[end] - cumulative_sum[start]) / (cumulative_count[end] - cumulative_count[start])

    # Minimising the scatter maximises the sum over runs of (run sum)² / (run count). `best_scores[i]` is that sum for
    # the points from i on, and `run_ends[k][i]` is where the first of their k + 1 runs then ends.
    best_scores = (cumulative_sum[-1] - cumulative_sum[:-1]) ** 2 / (cumulative_count[-1] - cumulative_count[:-1])
    run_ends = [[point_count] * point_count]
    for _ in range(min(cluster_count, point_count) - 1):
        scores, ends = [], []
        for start in range(len(best_scores) - 1):
            candidate_ends = slice(start + 1, len(best_scores))
            run_sums = cumulative_sum[candidate_ends] - cumulative_sum[start]
            run_counts = cumulative_count[candidate_ends] - cumulative_count[start]
            score, offset = (run_sums**2 / run_counts + best_scores[candidate_ends]).max(dim=0)
            scores.append(score)
            ends.append(start + 1 + int(offset))
        best_scores = torch.stack(scores)
        run_ends.append(ends)

    first_end = run_ends[-1][0]
    second_end = run_ends[-2][first_end]
    return float((compute_centroid(0, first_end) + compute_centroid(first_end, second_end)) / 2)
