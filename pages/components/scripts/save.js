// Downloads `data.url` as `data.name`, once per `data.click`.
export default function ({ data, parentElement }) {
  if (parentElement.lastClick === data.click) return; // a theme change also reruns this function
  parentElement.lastClick = data.click;
  Object.assign(document.createElement("a"), { href: data.url, download: data.name }).click();
}
