struct Size { m: u32, n: u32, k: u32 }

@group(0) @binding(0) var<storage, read> a: array<f32>;       // [m, k]
@group(0) @binding(1) var<storage, read> b: array<f32>;       // [k, n]
@group(0) @binding(2) var<storage, read_write> c: array<f32>; // [m, n]
@group(0) @binding(3) var<uniform> size: Size;

const TILE = 32;

@compute @workgroup_size(TILE / 4, TILE / 4)
fn main(@builtin(global_invocation_id) id: vec3u) {
  // At the edges, a block repeats the last row or column.
  let rows = min(4 * id.y + vec4u(0, 1, 2, 3), vec4u(size.m - 1));
  let columns = min(4 * id.x + vec4u(0, 1, 2, 3), vec4u(size.n - 1));
  var sums = mat4x4f();
  for (var s = 0u; s < size.k; s++) {
    let i = rows * size.k + s;
    let j = s * size.n + columns;
    let fromB = vec4f(b[j.x], b[j.y], b[j.z], b[j.w]);
    sums += mat4x4f(a[i.x] * fromB, a[i.y] * fromB, a[i.z] * fromB, a[i.w] * fromB);
  }
  for (var i = 0u; i < 4 && 4 * id.y + i < size.m; i++) {
    for (var j = 0u; j < 4 && 4 * id.x + j < size.n; j++) {
      c[rows[i] * size.n + columns[j]] = sums[i][j];
    }
  }
}
