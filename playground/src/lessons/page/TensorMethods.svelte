<script lang="ts">
  import { TENSOR_METHODS } from "./tensor-methods.ts";
</script>

<details>
  <summary>Tensor methods</summary>
  <dl>
    {#each Object.entries(TENSOR_METHODS) as [group, methods] (group)}
      <dt class="hint">{group}</dt>
      <dd>
        {#each methods as method (method)}
          <code>{method}</code>
        {/each}
      </dd>
    {/each}
  </dl>
</details>

<style>
  dl {
    margin: 0;
  }

  dd {
    display: flex;
    flex-wrap: wrap;
    gap: 0 1.25rem;
    margin: 0 0 0.5rem;
    font-size: 0.95rem;
  }
</style>
