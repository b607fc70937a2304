"""The calls of lm, glm, gam and lmer on R's help pages, run here as they are written."""
