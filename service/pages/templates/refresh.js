// While a fit is under way, only the part that changes is replaced. The scroll and what has been typed stay.
async function refresh() {
  const shown = document.getElementById("live");
  if (!shown.hasAttribute("data-busy")) return;
  const reply = await fetch(location.origin + location.pathname + location.search, { headers: { Accept: "text/html" } })
    .then(reply => reply.text())
    .catch(() => null);
  if (reply !== null) {
    const fresh = new DOMParser().parseFromString(reply, "text/html").getElementById("live");
    if (!fresh) return location.reload();
    shown.replaceWith(fresh);
  }
  setTimeout(refresh, 3000);
}
setTimeout(refresh, 3000);
