<script lang="ts" module>
  export const title = "Your first kernel";
  export const summary = "Write WGSL, and have it compiled, checked and timed on your GPU.";
</script>

<script lang="ts">
  import Cell from "../../page/Cell.svelte";
  import Exercise from "../../page/Exercise.svelte";
  import Formula from "../../page/Formula.svelte";
</script>

<p>
  Every tensor operation ends as a <em>kernel</em>: a small function that the GPU runs thousands of times at once. Each
  copy, a <em>thread</em>, gets only its own index, and works out from that which element is its job. WebGPU's kernels
  are written in WGSL, which calls a thread an <em>invocation</em>.
</p>
<p>
  Threads start in <em>workgroups</em>, here of 64. So 1,001 elements take 16 workgroups, which is 1,024 threads, and
  the last 23 must do nothing. This kernel computes SiLU, <Formula tex={String.raw`x / (1 + \exp(-x))`} />, the
  activation in Llama.
</p>
<Cell name="example" label="SiLU in WGSL" />
<p>
  Now break it. Misspell <code>exp</code>, and the compiler's error shows in place. Then delete the <code>if</code>. A
  GPU reports no error for a wrong index, so Run looks for one in three ways:
</p>
<ul>
  <li>
    It fills the output, and the memory after it, with NaN first. That shows what was skipped, and what was overrun.
  </li>
  <li>It uses an odd size, which no workgroup divides.</li>
  <li>It compares each element with float64 on the CPU. Only a kernel that is right is timed.</li>
</ul>
<p>A shader cannot be interrupted, so the page first runs yours with a bound on every loop.</p>
<Exercise>
  <p>
    Write RMSNorm, which comes before each attention and MLP in Llama. Each thread takes one row, and divides it by its
    root mean square:
  </p>
  <Formula block tex={String.raw`y_j = \frac{x_j}{\sqrt{\frac1n \sum_k x_k^2 + 10^{-5}}}`} />
  {#snippet hint()}
    Add a loop before the one that is there, to sum the squares into a <code>var</code>. WGSL never converts types by
    itself, so divide by <code>f32(size.width)</code>.
  {/snippet}
</Exercise>
