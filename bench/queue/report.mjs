import { median } from "./tools.mjs";

const summarise = (rounds) => ({ median: median(rounds), min: Math.min(...rounds), max: Math.max(...rounds), rounds });

/** The label of a case when it runs on the checkout that `--against` names. */
export const otherLabel = (label) => `${label} (other)`;

/** Each round is divided by the same round of the other figure, so that a slow minute of the machine cancels out. */
function compare({ of, to }, figures) {
  const [subject, base] = [of, to].map(([label, name]) => figures.find((it) => it.case === label && it.name === name));
  if (!subject || !base) return [];
  return [
    { of: subject, to: base, ratio: summarise(subject.rounds.map((value, round) => value / base.rounds[round])) },
  ];
}

/** `samples` maps a case's label to its figures from each round. A comparison with a case that did not run is left out. */
export function summariseRow(name, comparisons, samples) {
  const figures = [...samples].flatMap(([label, rounds]) =>
    Object.keys(rounds[0]).map((figure) => ({
      case: label,
      name: figure,
      ...summarise(rounds.map((round) => round[figure])),
    })),
  );
  const pairs = figures.map((it) => ({ of: [it.case, it.name], to: [otherLabel(it.case), it.name] }));
  return { name, figures, comparisons: [...comparisons, ...pairs].flatMap((it) => compare(it, figures)) };
}

export const number = (value) => value.toLocaleString("en-US", { maximumSignificantDigits: 3 });

function table(header, lines) {
  return [header, header.map(() => "---"), ...lines].map((cells) => `| ${cells.join(" | ")} |`).join("\n");
}

export function toMarkdown({ command, machine, rounds, scale, seconds, rows }) {
  const named = (figure) => `${figure.case}: ${number(figure.median)} ${figure.name}`;
  const spread = ({ min, max }) => `${number(min)} to ${number(max)}`;
  const comparisons = rows.flatMap(({ name, comparisons }) =>
    comparisons.map(({ of, to, ratio }) => [
      `\`${name}\``,
      named(of),
      named(to),
      `${ratio.median.toFixed(2)}×`,
      spread(ratio),
    ]),
  );
  const figures = rows.flatMap(({ name, figures }) =>
    figures.map((figure) => [`\`${name}\``, figure.case, figure.name, number(figure.median), spread(figure)]),
  );
  const { cpus, cpu, memoryGb, node, postgres } = machine;
  return [
    `\`${command}\` on ${cpus} cores (${cpu}), ${memoryGb} GB, Node ${node}, Postgres ${postgres}. ` +
      `Rounds: ${rounds}. It took ${seconds} s.${scale === 1 ? "" : ` Sizes are scaled by ${scale}.`}`,
    table(["Row", "Case", "Figure", "Median", "Spread"], figures),
    ...(comparisons.length > 0 ? [table(["Row", "Measured", "Against", "Ratio", "Spread"], comparisons)] : []),
  ].join("\n\n");
}
