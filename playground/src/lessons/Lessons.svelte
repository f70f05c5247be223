<h1>Lessons</h1>
