import { type ReactNode, useEffect, useLayoutEffect, useRef, useState } from "react";
import logo from "../logo.svg";
import { signOut } from "../sign-in/oidc.js";
import { Notices } from "../ui/notices.js";
import { timeZone } from "../ui/time.js";
import { useTenants } from "../views/whole-lists.js";
import { Icon } from "../ui/icon.js";
import { View } from "../views/view.js";
import { useFocusKeeper } from "./focus.js";
import { usePlaces } from "./places.js";
import { href, hrefWith, navigate, useHref, useRoute } from "./route.js";
import { useSession } from "./session.js";
import { applyTheme, savedTheme, themeLabels, toTheme } from "./theme.js";

const sections = [
  { label: "Overview", icon: "overview", path: "" },
  { label: "Targets", icon: "targets", path: "targets" },
  { label: "Findings", icon: "findings", path: "findings", params: { status: "open" } },
  { label: "SBOM", icon: "sbom", path: "sbom" },
  { label: "Jobs", icon: "jobs", path: "jobs" },
  { label: "Schedules", icon: "schedules", path: "schedules" },
  { label: "Runners", icon: "runners", path: "runners" },
  { label: "Activity", icon: "activity", path: "activity" },
] as const;

function TenantPicker(): ReactNode {
  const { onlyTenant } = useSession();
  const { path, params } = useRoute();
  const known = useTenants().data?.map(({ tenant }) => tenant) ?? [];
  const chosen = params.tenant ?? onlyTenant ?? "";
  const names = [...new Set([...known, chosen])].filter(Boolean).toSorted();
  // A job or a finding belongs to one tenant, so choosing another leads back to the list.
  const choose = (tenant: string): void =>
    navigate(path.length > 1 ? href(path.slice(0, 1), { tenant }) : hrefWith({ tenant }));
  return (
    <label className="field tenant">
      <span>Tenant</span>
      <select value={chosen} onChange={(event) => choose(event.target.value)}>
        {!onlyTenant && <option value="">All tenants</option>}
        {names.map((name) => (
          <option key={name}>{name}</option>
        ))}
      </select>
    </label>
  );
}

function Account(): ReactNode {
  const { name, roles } = useSession();
  const [theme, setTheme] = useState(savedTheme);
  useEffect(() => applyTheme(theme), [theme]);
  return (
    <footer className="account">
      <p>
        <strong>{name}</strong>
        <span className="muted">Role: {roles.join(", ")}</span>
        <span className="muted">Times in {timeZone}</span>
      </p>
      <select aria-label="Theme" value={theme} onChange={(event) => setTheme(toTheme(event.target.value))}>
        {Object.entries(themeLabels).map(([value, label]) => (
          <option key={value} value={value}>
            {label}
          </option>
        ))}
      </select>
      <button onClick={signOut}>Sign out</button>
    </footer>
  );
}

export function Shell(): ReactNode {
  const { path, params } = useRoute();
  const { onlyTenant } = useSession();
  const link = useHref();
  const shell = useRef<HTMLDivElement>(null);
  const main = useRef<HTMLElement>(null);
  usePlaces(main);
  useFocusKeeper(shell);
  // The address must name the tenant, or a colleague who has several would see other rows at it.
  useLayoutEffect(() => {
    if (onlyTenant && !params.tenant) navigate(href(path, { tenant: onlyTenant, ...params }), { replace: true });
  }, [onlyTenant, path, params]);
  return (
    <div className="shell" ref={shell}>
      <header className="sidebar">
        <button className="skip" onClick={() => main.current?.focus()}>
          Skip to content
        </button>
        <p className="brand">
          <img src={logo} alt="" /> Werkbank
        </p>
        <TenantPicker />
        <nav aria-label="Sections">
          {sections.map((section) => (
            <a
              key={section.path}
              href={link([section.path], "params" in section ? section.params : {})}
              aria-current={(path[0] ?? "") === section.path ? "page" : undefined}
            >
              <Icon name={section.icon} />
              {section.label}
            </a>
          ))}
        </nav>
      </header>
      <main ref={main} tabIndex={-1}>
        <View key={href(path)} path={path} />
      </main>
      <Notices />
      <Account />
    </div>
  );
}
