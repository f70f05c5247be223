struct Size { m: u32, n: u32, k: u32 }

@group(0) @binding(0) var<storage, read> a: array<f32>;       // [m, k]
@group(0) @binding(1) var<storage, read> b: array<f32>;       // [k, n]
@group(0) @binding(2) var<storage, read_write> c: array<f32>; // [m, n]
@group(0) @binding(3) var<uniform> size: Size;

const TILE = 16;

@compute @workgroup_size(TILE, TILE)
fn main(@builtin(global_invocation_id) id: vec3u) {
  let row = id.y;
  let column = id.x;
  if (row >= size.m || column >= size.n) { return; }
  var sum = 0.0;
  for (var s = 0u; s < size.k; s++) {
    sum += a[row * size.k + s] * b[s * size.n + column];
  }
  c[row * size.n + column] = sum;
}
