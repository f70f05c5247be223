<script lang="ts" module>
  export const title = "Your first kernel";
  export const summary = "Write WGSL, and have it compiled, checked and timed on your GPU.";
</script>

<script lang="ts">
  import Cell from "../../page/Cell.svelte";
  import Exercise from "../../page/Exercise.svelte";
  import Formula from "../../page/Formula.svelte";
  import PyTorch from "../../page/PyTorch.svelte";
</script>

<p>
  Every tensor operation ends as a <em>kernel</em>: a small function that the GPU runs thousands of times at once. Each
  of those runs is an <em>invocation</em>, or <em>thread</em>. It gets only its own index,
  <code>global_invocation_id</code>, and works out from that which element is its job.
</p>
<p>
  <em>WebGPU</em> is the browser's interface to the GPU. It calls a kernel a <em>compute shader</em>, and its language
  for them is <em>WGSL</em>. Each <code>@binding</code> names a <em>buffer</em>, a block of the GPU's memory:
  <code>storage</code> for arrays, and <code>uniform</code> for a few settings. <code>f32</code> is a 32-bit float, and
  <code>u32</code> an unsigned integer.
</p>
<p>
  Threads start in groups of a fixed size, called <em>workgroups</em>, here of 64. So 1,001 elements take 16 workgroups,
  which is 1,024 threads, and the last 23 must do nothing: the <code>if</code> that stops them is a
  <em>bounds check</em>. This kernel computes SiLU, <Formula tex={String.raw`x / (1 + \exp(-x))`} />, an
  <em>activation function</em>: like ReLU, a bend that lets a model compute more than straight lines. It is the one in
  <em>Llama</em>, a family of <em>language models</em>, which predict how a text goes on.
</p>
<Cell name="example" label="SiLU in WGSL" />
<PyTorch
  code={`
    y = F.silu(x)  # on a GPU, this starts one such kernel
  `}
/>
<p>
  Now break it. Misspell <code>exp</code>, and the compiler's error shows in place. Then delete the <code>if</code>. A
  GPU reports no error for a wrong index, so Run looks for one in three ways:
</p>
<ul>
  <li>
    It fills the output, and the memory after each array, with NaN first. That shows what was skipped, and what was read
    or written past an end.
  </li>
  <li>It uses an odd size, which no workgroup divides.</li>
  <li>
    It compares each element with float64, JavaScript's own more exact numbers. Only a kernel that is right is timed.
  </li>
</ul>
<p>
  The speed is in GB/s, the gigabytes read and written in a second, since a kernel this simple mostly waits for memory.
  A shader cannot be interrupted, so the page first runs yours with a bound on every loop.
</p>
<Exercise>
  <p>
    Write <em>RMSNorm</em>, the <em>normalization</em> that keeps Llama's numbers at a steady size. Each thread takes
    one row, and divides it by its root mean square. The small constant, <em>epsilon</em>, saves a row of zeros from a
    division by zero:
  </p>
  <Formula block tex={String.raw`y_j = \frac{x_j}{\sqrt{\frac1n \sum_k x_k^2 + 10^{-5}}}`} />
  <PyTorch
    code={`
      normed = F.rms_norm(x, [width], eps=1e-5)
    `}
  />
  {#snippet hint()}
    Add a loop before the one that is there, to sum the squares into a <code>var</code>. WGSL never converts types by
    itself, so divide by <code>f32(size.width)</code>.
  {/snippet}
</Exercise>
