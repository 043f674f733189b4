// The type of the one Plotly function that the page calls, for the type checker.

declare const Plotly: {
  react(element: HTMLElement, traces: object[], layout: object, config: object): Promise<unknown>;
};
