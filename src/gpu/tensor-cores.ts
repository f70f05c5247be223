// Detects a GPU's tensor cores. WebGPU exposes them as *subgroup matrices*, an experimental feature of Dawn. It is not
// in the standard yet, nor in WebGPU's TypeScript types, and its WGSL has changed between versions.

export const TENSOR_CORE_FEATURE = "chromium-experimental-subgroup-matrix" as GPUFeatureName;

/** One tensor-core instruction: [m, k] times [k, n], accumulated in f32. NVIDIA's take f16 inputs, Apple's f32. */
export interface TensorCoreShape {
  readonly input: "f16" | "f32";
  readonly m: number;
  readonly n: number;
  readonly k: number;
}

export const TENSOR_CORE_DIRECTIVES = [
  "enable f16, subgroups, chromium_experimental_subgroup_matrix;",
  // The compiler cannot see that an offset made from `subgroupId` is the same in all lanes of a subgroup.
  "diagnostic(off, chromium.subgroup_matrix_uniformity);",
];

/** Uses the same syntax as the kernels. A browser that cannot compile it counts as having no tensor cores. */
const PROBE = `${TENSOR_CORE_DIRECTIVES.join("\n")}
var<workgroup> numbers: array<vec4f, 64>;

@compute @workgroup_size(64)
fn main(@builtin(subgroup_id) id: u32) {
  let sums = subgroupMatrixLoad<subgroup_matrix_result<f32, 8, 8>, col_major>(&numbers, id, 2u);
  subgroupMatrixStore<row_major>(&numbers, id, subgroupMatrixScalarMultiply(sums, 2), 2u);
}`;

interface MatrixInfo extends GPUAdapterInfo {
  subgroupMatrixConfigs?: Iterable<{
    componentType: string;
    resultComponentType: string;
    M: number;
    N: number;
    K: number;
  }>;
}

export async function tensorCoreShapes(info: MatrixInfo, device: GPUDevice): Promise<TensorCoreShape[]> {
  if (!device.features.has(TENSOR_CORE_FEATURE)) return [];
  device.pushErrorScope("validation");
  device.createShaderModule({ code: PROBE });
  if (await device.popErrorScope()) return [];
  return [...(info.subgroupMatrixConfigs ?? [])].flatMap(({ componentType: input, resultComponentType, M, N, K }) =>
    resultComponentType === "f32" && (input === "f16" || input === "f32") ? [{ input, m: M, n: N, k: K }] : [],
  );
}
