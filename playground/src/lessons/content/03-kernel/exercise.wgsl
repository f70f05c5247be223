struct Size { rows: u32, width: u32 }

@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
@group(0) @binding(2) var<uniform> size: Size;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) id: vec3u) {
  if (id.x >= size.rows) { return; }
  let start = id.x * size.width;

  let rms = 1.0; // Compute this from the row.

  for (var j = 0u; j < size.width; j++) {
    y[start + j] = x[start + j] / rms;
  }
}
