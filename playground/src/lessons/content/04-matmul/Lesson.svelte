<script lang="ts" module>
  export const title = "Matmul, from naive to tiled";
  export const summary = "Most of training is one operation. Make it load less, and race the library.";
</script>

<script lang="ts">
  import Cell from "../../page/Cell.svelte";
  import Exercise from "../../page/Exercise.svelte";
  import Formula from "../../page/Formula.svelte";
  import PyTorch from "../../page/PyTorch.svelte";
</script>

<p>
  A <em>vector</em> is a tensor with one axis, and a <em>matrix</em> has two. The <em>dot product</em> of two vectors
  multiplies them element by element, and adds up the results. Nearly all of a language model's arithmetic is matrix
  multiplication, or <em>matmul</em>, in which each element of C is the dot product of a row of A and a column of B:
</p>
<Formula block tex={String.raw`C_{ij} = \sum_{s} A_{is} B_{sj}`} />
<PyTorch
  code={`
    c = a @ b  # [m, k] times [k, n] is [m, n]
  `}
/>
<p>
  With A of <code>[m, k]</code> and B of <code>[k, n]</code>, that is <Formula tex="2mnk" /> floating-point operations,
  or <em>FLOPs</em>, and a GFLOP/s is a billion of them in a second. The plain kernel gives each thread one element of
  C. It <em>loads</em>, or reads from memory, two numbers for each multiplication, and a GPU multiplies far faster than
  it loads. (The page starts one workgroup for each <code>TILE</code> × <code>TILE</code> square of C, a <em>tile</em>.)
</p>
<Cell name="example" label="Naive matmul" />
<h2>Use each load more often</h2>
<p>
  Give each thread a 4 × 4 block of C, kept in its <em>registers</em>: the few, very fast cells that hold a thread's own
  variables. It loads four numbers of A and four of B, and does 16 multiplications with them: a quarter of the loads for
  the same work.
</p>
<Cell name="registers" label="Matmul in registers" />
<p>
  Threads can also share. A workgroup has a small, fast memory of its own, <em>workgroup memory</em> or shared memory.
  Its 16 × 16 threads each fetch one element of A and one of B, wait for each other at a <em>barrier</em>, a line that
  no thread passes until all have reached it, and then all read both tiles. Each number fetched is used 16 times. The
  library has both methods, and to choose, it times them on your <em>adapter</em>, which is WebGPU's word for the GPU
  that it found.
</p>
<p>
  A <em>software adapter</em> is a CPU that stands in for a GPU. It has no such memory, and its barriers are slow.
  There, sharing may well lose to the naive kernel. Each result names the adapter that it was measured on.
</p>
<Exercise>
  <p>
    Finish the tiled kernel: fetch B's tile, and add the two barriers. The sizes are not multiples of 16, so whatever
    lies outside a matrix must count as zero.
  </p>
  {#snippet hint()}
    This thread fetches row <code>start + local.y</code> and column <code>column</code> of B. Call
    <code>workgroupBarrier()</code> after the tiles are written, so that they are whole, and again after they are read,
    before the next turn overwrites them.
  {/snippet}
</Exercise>
