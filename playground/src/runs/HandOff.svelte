<script lang="ts">
  const { folder }: { folder: string } = $props();
</script>

<section class="card"><h2>Take {folder} with you</h2></section>
