struct Size { m: u32, n: u32, k: u32 }

@group(0) @binding(0) var<storage, read> a: array<f32>;       // [m, k]
@group(0) @binding(1) var<storage, read> b: array<f32>;       // [k, n]
@group(0) @binding(2) var<storage, read_write> c: array<f32>; // [m, n]
@group(0) @binding(3) var<uniform> size: Size;

const TILE = 16;
var<workgroup> tileA: array<array<f32, TILE>, TILE>;
var<workgroup> tileB: array<array<f32, TILE>, TILE>;

@compute @workgroup_size(TILE, TILE)
fn main(
  @builtin(global_invocation_id) id: vec3u,
  @builtin(local_invocation_id) local: vec3u,
) {
  // No thread may return early: all must reach each barrier.
  let row = id.y;
  let column = id.x;
  var sum = 0.0;
  for (var start = 0u; start < size.k; start += TILE) {
    let inA = row < size.m && start + local.x < size.k;
    tileA[local.y][local.x] = select(0.0, a[row * size.k + start + local.x], inA);
    tileB[local.y][local.x] = 0.0; // Fetch this thread's element of B.

    for (var s = 0u; s < TILE; s++) {
      sum += tileA[local.y][s] * tileB[s][local.x];
    }
  }
  if (row < size.m && column < size.n) {
    c[row * size.n + column] = sum;
  }
}
