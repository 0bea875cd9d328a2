const box = document.getElementById("filter");
if (box) {
  box.hidden = false;
  box.addEventListener("input", () => {
    const wanted = box.value.trim().toLowerCase();
    for (const row of document.querySelectorAll("[data-filter]")) {
      row.hidden = !row.textContent.toLowerCase().includes(wanted);
    }
    document.body.classList.toggle("filtering", wanted !== "");
  });
}
