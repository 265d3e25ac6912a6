"""What a run is told, resolved once: its options, its target and its rules."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from folder import rules, targets
from folder.engine.rule import Rule
from folder.options import Options
from folder.options.suggestions import no_such


@dataclass(frozen=True)
class Settings:
    options: Options
    target: targets.Target
    own_rules: tuple[Rule, ...]  # the user's, which are tried first
    skipped: frozenset[str]

    @staticmethod
    def of(options: Options) -> "Settings":
        """Refuses all that can be refused without a model."""
        target, options = targets.resolved(options)
        own: tuple[Rule, ...] = ()
        if options.extra_rules:
            from folder import extensions

            options = extensions.resolved(options)
            own = tuple(rule for rule in extensions.extra_rules(options) if not rule.is_built_in)
        every = (*own, *rules.all_rules()) if options.skip else ()
        names = list(dict.fromkeys([*(rule.name for rule in every), *(rule.family for rule in every)]))
        skipped = frozenset(name if name in names else name.replace("-", "_") for name in options.skip)
        for name in sorted(skipped.difference(names)):
            raise no_such("rule or family", name, names)
        return Settings(options, target, own, skipped)

    def changed(self, **options: object) -> "Settings":
        """With other options, of those that choose neither the target nor the rules by name."""
        return replace(self, options=replace(self.options, **options))  # type: ignore[arg-type]

    def rules_for(self, ops: Collection[str], target: targets.Target) -> list[Rule]:
        found = [*self.own_rules, *rules.rules_for(ops, with_lowerings=target.needs_lowering)]
        if target.computes_in_float16:
            from folder.precision.implied import weaken_masks

            found.append(weaken_masks)
        return [
            rule
            for rule in found
            if self.skipped.isdisjoint((rule.name, rule.family)) and not (rule.inexact and self.options.exact)
        ]
