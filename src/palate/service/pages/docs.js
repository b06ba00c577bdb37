import { byId, call, complain, make } from "./common.js";

const typeOf = (schema) => schema.$ref?.split("/").pop()
  ?? schema.anyOf?.filter((one) => one.type !== "null").map(typeOf).join(" or ")
  ?? (schema.items ? `list of ${typeOf(schema.items)}` : schema.type ?? "any");

call("/openapi.json").then(({ paths, components }) => {
  for (const [path, methods] of Object.entries(paths)) {
    for (const [method, route] of Object.entries(methods)) {
      const body = components.schemas[typeOf(route.requestBody?.content["application/json"].schema ?? {})];
      const fields = Object.entries(body?.properties ?? {}).map(([name, schema]) =>
        make("li", "", make("code", "", name), ` ${typeOf(schema)}${body.required?.includes(name) ? ", required" : ""}. ${schema.description ?? ""}`));
      const title = `${method.toUpperCase()} ${path}${route.tags?.includes("admin") ? " (admin key)" : ""}`;
      byId("routes").append(make("section", "panel", make("h2", "", title), make("p", "", route.description ?? ""), make("ul", "", ...fields)));
    }
  }
}, complain);
