"""Vessel measurements from a BAC mask: the vessel count, the longest segment and the density-weighted area."""

import heapq
import math

import cv2
import numpy as np
from numpy.typing import NDArray

from mammoseg.core.array_ops import expand_box, find_bounding_box, make_disk_kernel, resize_image, scale_shape
from mammoseg.core.types import Mask
from mammoseg.images.breast_mask import BreastRegion
from mammoseg.images.mammogram import Mammogram, Spacing
from mammoseg.images.tissue_levels import compute_tissue_levels

VESSEL_MERGE_DISTANCE_MM = 10.0  # segments this close to each other belong to one vessel
MAX_SEGMENT_GAP_MM = 1.0  # a segment continues across a gap up to this length
_CELL_SIZE_MM = 0.5  # of the grid on which vessels are traced
_CONTRAST_GRID_MM = 0.25
_RIM_WIDTH_MM = 0.5
_BACKGROUND_SIGMA_MM = 1.0

AdjacencyList = list[tuple[list[int], list[float]]]
"""For each node of a graph, its neighbors and the distances to them."""


def count_vessels(mask: Mask, spacing: Spacing) -> int:
    """Return the number of calcified vessels. Connected branches count as one.

    Args:
        mask: The BAC mask.
        spacing: Its pixel spacing.
    """
    if not mask.any():
        return 0
    cells = (_get_foreground_points(mask, spacing) / _CELL_SIZE_MM).astype(int)
    grid = np.zeros(cells.max(axis=0) + 1, np.uint8)
    grid[tuple(cells.T)] = 1
    merged = cv2.dilate(grid, make_disk_kernel(round(VESSEL_MERGE_DISTANCE_MM / 2 / _CELL_SIZE_MM)))
    label_count, _ = cv2.connectedComponents(merged)
    return label_count - 1


def compute_longest_segment(mask: Mask, spacing: Spacing) -> float:
    """Return the longest end-to-end path through continuous calcification, in mm. Side branches are not added.

    Args:
        mask: The BAC mask.
        spacing: Its pixel spacing.
    """
    if not mask.any():
        return 0.0
    graph = _build_cell_graph(_get_foreground_points(mask, spacing), max(_CELL_SIZE_MM, spacing.mm))
    longest = 0.0
    unvisited = set(range(len(graph)))
    for start in range(len(graph)):
        if start in unvisited:
            # The node farthest from any node of a segment is one end, and the node farthest from that is the other.
            distances = _compute_shortest_paths(graph, start)
            end = max(distances, key=distances.__getitem__)
            longest = max(longest, *_compute_shortest_paths(graph, end).values())
            unvisited.difference_update(distances)
    return longest + _CELL_SIZE_MM / 2


def _build_cell_graph(points: NDArray[np.float64], cell_size: float) -> AdjacencyList:
    """Bin `points` into square cells, and connect the cells that at most `MAX_SEGMENT_GAP_MM` separates."""
    max_distance = MAX_SEGMENT_GAP_MM + cell_size  # two centroids are about one cell farther apart than their edges
    radius = math.ceil(max_distance / cell_size)
    cells = (points / cell_size).astype(int) + radius
    node_grid = np.full(cells.max(axis=0) + radius + 1, -1)
    grid_width = node_grid.shape[1]

    flat_cells = cells @ (grid_width, 1)
    occupied, node_of_point, point_counts = np.unique(flat_cells, return_inverse=True, return_counts=True)
    node_grid.flat[occupied] = np.arange(len(occupied))
    centroids = np.column_stack([np.bincount(node_of_point, axis) / point_counts for axis in points.T])

    offsets = np.arange(-radius, radius + 1)
    flat_offsets = (offsets[:, None] * grid_width + offsets).ravel()
    neighbors = node_grid.ravel()[occupied[:, None] + flat_offsets]
    distances = np.linalg.norm(centroids[neighbors] - centroids[:, None], axis=2)
    is_connected = (neighbors >= 0) & (distances <= max_distance)
    return [
        (node_neighbors[selected].tolist(), node_distances[selected].tolist())
        for node_neighbors, node_distances, selected in zip(neighbors, distances, is_connected, strict=True)
    ]


def _compute_shortest_paths(graph: AdjacencyList, start: int) -> dict[int, float]:
    """Return the distance from `start` to each reachable node, by Dijkstra's algorithm.

    SciPy has this, but importing it would cost each worker process 0.3 s.
    """
    distances = {start: 0.0}
    queue = [(0.0, start)]
    while queue:
        distance, node = heapq.heappop(queue)
        if distance > distances[node]:
            continue
        for neighbor, edge_length in zip(*graph[node], strict=True):
            if distance + edge_length < distances.get(neighbor, math.inf):
                distances[neighbor] = distance + edge_length
                heapq.heappush(queue, (distance + edge_length, neighbor))
    return distances


def compute_density_weighted_area(mask: Mask, mammogram: Mammogram, spacing: Spacing, breast: BreastRegion) -> float:
    """Return the integral of the calcification's contrast over its local background, in mm².

    Contrast is a difference of log intensity, scaled to 1 between the breast's median and brightest tissue, so it is
    invariant to gain and gamma. The integral includes a rim, which makes it insensitive to the width of the mask.

    Args:
        mask: The BAC mask.
        mammogram: The image.
        spacing: Its pixel spacing.
        breast: The breast region.
    """
    if not mask.any():
        return 0.0
    thumbnail = mammogram.pixels[breast.box][::4, ::4]
    _, median, high = compute_tissue_levels(thumbnail, breast.get_normalization_mask(thumbnail.shape))
    unit_contrast = max(math.log(max(high, 1) / max(median, 1)), 0.05)

    margin = math.ceil((_RIM_WIDTH_MM + 4 * _BACKGROUND_SIGMA_MM) / spacing.mm)
    box = expand_box(find_bounding_box(mask), margin, mask.shape)
    grid_mm = max(_CONTRAST_GRID_MM, spacing.mm)
    height, _ = scale_shape(mask[box].shape, spacing.row / grid_mm)
    _, width = scale_shape(mask[box].shape, spacing.column / grid_mm)
    pixels = resize_image(mammogram.pixels[box].astype(np.float32), (height, width))
    coverage = resize_image(mask[box].astype(np.float32), (height, width))

    rim_kernel = make_disk_kernel(round(_RIM_WIDTH_MM / grid_mm))
    is_integrated = cv2.dilate((coverage > 0.25).view(np.uint8), rim_kernel) > 0
    is_tissue = pixels > 0.1 * median
    log_intensity = np.log(np.maximum(pixels, 1))

    # The local background is a normalized convolution over the tissue outside the mask and its rim.
    background = (is_tissue & ~is_integrated).astype(np.float32)
    sigma = _BACKGROUND_SIGMA_MM / grid_mm
    background_sum = cv2.GaussianBlur(log_intensity * background, (0, 0), sigma)
    background_weight = cv2.GaussianBlur(background, (0, 0), sigma)
    is_integrated &= is_tissue & (background_weight > 1e-4)
    contrast = log_intensity[is_integrated] - background_sum[is_integrated] / background_weight[is_integrated]
    return max(0.0, float(contrast.sum()) / unit_contrast * grid_mm**2)


def _get_foreground_points(mask: Mask, spacing: Spacing) -> NDArray[np.float64]:
    """Return the row and column of each foreground pixel, in mm from the corner of their bounding box."""
    pixels = np.column_stack(np.divmod(np.flatnonzero(mask), mask.shape[1]))
    return (pixels - pixels.min(axis=0)) * (spacing.row, spacing.column)
