<script lang="ts">
  import type { Square } from "./jobs.ts";

  const { image, label }: { image: Square; label: string } = $props();

  /** The side on the page. A smaller image shows its single pixels. */
  const SHOWN = 96;

  function draw(canvas: HTMLCanvasElement): void {
    const { side, pixels } = image;
    const opaque = new ImageData(side, side);
    opaque.data.fill(255);
    for (let at = 0; at < side * side; at++) opaque.data.set(pixels.subarray(3 * at, 3 * at + 3), 4 * at);
    [canvas.width, canvas.height] = [side, side];
    canvas.getContext("2d")?.putImageData(opaque, 0, 0);
  }
</script>

<span role="img" aria-label="{label}, at {image.side} by {image.side} pixels">
  <canvas class={{ coarse: image.side < SHOWN }} style:width="{SHOWN}px" {@attach draw}></canvas>
</span>

<style>
  span {
    display: inline-flex;
    margin: 0.15rem;
    vertical-align: middle;
  }

  canvas {
    border: 1px solid var(--edge);
    border-radius: 0.3rem;
    box-sizing: content-box;
  }

  .coarse {
    image-rendering: pixelated;
  }
</style>
